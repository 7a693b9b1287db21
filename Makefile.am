ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -DBINDIR='"$(bindir)"' -I$(top_srcdir) -I$(top_srcdir)/client/c \
	$(BASE_CFLAGS) $(HDF5_CFLAGS) $(CODEC_CFLAGS) $(UV_CFLAGS) $(SYSTEMD_CFLAGS) \
	$(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wconversion -Wshadow

## Internal libraries. Each names only what it adds; a program lists them from the top layer down.

noinst_LTLIBRARIES = libbase.la libworkers.la libproto.la libcatalog.la libformat.la libh5.la \
	libstore.la libjournal.la libapi.la libadopt.la librescue.la libclient.la libnpy.la
PROTO_LIBS = libproto.la libbase.la
STORE_LIBS = libapi.la libjournal.la libstore.la libh5.la libformat.la libcatalog.la libworkers.la \
	$(PROTO_LIBS)

libbase_la_SOURCES = \
	base/clock.h \
	base/endian.h \
	base/error.c base/error.h \
	base/file.c base/file.h \
	base/hash.h \
	base/histogram.c base/histogram.h \
	base/io.h \
	base/io_system.c \
	base/list.h \
	base/log.c base/log.h \
	base/map.c base/map.h \
	base/memory.c base/memory.h \
	base/owned_io.c base/owned_io.h \
	base/owner_record.c base/owner_record.h \
	base/ownership.c base/ownership.h \
	base/paged_ranges.c base/paged_ranges.h \
	base/path.c base/path.h \
	base/ranges.c base/ranges.h \
	base/short_text.c base/short_text.h \
	base/takeover.c base/takeover.h \
	base/text.c base/text.h \
	base/write_back.c base/write_back.h
include base/os/sources.am
libbase_la_LIBADD = $(BASE_LIBS) -lm

# Apart from the rest of base/, so that the C client does not need libuv.
libworkers_la_SOURCES = base/workers.c base/workers.h
libworkers_la_LIBADD = $(UV_LIBS)

libproto_la_SOURCES = \
	proto/address.c proto/address.h \
	proto/frame.c proto/frame.h \
	proto/operations.c proto/operations.h \
	proto/owner.c proto/owner.h \
	proto/runtime.c proto/runtime.h \
	proto/tls_error.c proto/tls_error.h \
	proto/token.c proto/token.h

libcatalog_la_SOURCES = \
	daemon/catalog/apply.c \
	daemon/catalog/audit.c \
	daemon/catalog/catalog.c daemon/catalog/catalog.h \
	daemon/catalog/chunks.c \
	daemon/catalog/coverage.c daemon/catalog/coverage.h \
	daemon/catalog/dataset.c daemon/catalog/dataset.h \
	daemon/catalog/drops.c \
	daemon/catalog/dump.c \
	daemon/catalog/packed.c daemon/catalog/packed.h \
	daemon/catalog/plan.c \
	daemon/catalog/progress.c \
	daemon/catalog/shelves.c \
	daemon/catalog/record.c daemon/catalog/record.h \
	daemon/catalog/remedy.h \
	daemon/catalog/schema.c daemon/catalog/schema.h \
	daemon/catalog/serials.c daemon/catalog/serials.h \
	daemon/catalog/snapshot.c daemon/catalog/snapshot.h \
	daemon/catalog/table.c daemon/catalog/table.h \
	daemon/catalog/value.c daemon/catalog/value.h

libformat_la_SOURCES = \
	daemon/format/array.c daemon/format/array.h \
	daemon/format/attribute.c daemon/format/attribute.h \
	daemon/format/checksum.c daemon/format/checksum.h \
	daemon/format/datatype.c daemon/format/datatype.h \
	daemon/format/draft.c daemon/format/draft.h \
	daemon/format/fields.c daemon/format/fields.h \
	daemon/format/group.c daemon/format/group.h \
	daemon/format/group_write.c daemon/format/group_write.h \
	daemon/format/heaps.c daemon/format/heaps.h \
	daemon/format/index.c daemon/format/index.h \
	daemon/format/index_arrays.c \
	daemon/format/index_btree1.c \
	daemon/format/index_btree2.c \
	daemon/format/index_entries.c daemon/format/index_entries.h \
	daemon/format/index_kinds.h \
	daemon/format/object.c daemon/format/object.h \
	daemon/format/superblock.c daemon/format/superblock.h \
	daemon/format/survivors.c daemon/format/survivors.h \
	daemon/format/zeros.c daemon/format/zeros.h

libh5_la_SOURCES = \
	daemon/h5/backport.c daemon/h5/backport.h \
	daemon/h5/branch.c daemon/h5/branch.h \
	daemon/h5/codec.c daemon/h5/codec.h \
	daemon/h5/creation.c daemon/h5/creation.h \
	daemon/h5/driver.c daemon/h5/driver.h \
	daemon/h5/edit.c daemon/h5/edit.h \
	daemon/h5/grid.h \
	daemon/h5/header.c daemon/h5/header.h \
	daemon/h5/image.c daemon/h5/image.h \
	daemon/h5/library.c daemon/h5/library.h \
	daemon/h5/listing.c daemon/h5/listing.h \
	daemon/h5/marks.c daemon/h5/marks.h \
	daemon/h5/objects.c daemon/h5/objects.h \
	daemon/h5/reader.c daemon/h5/reader.h \
	daemon/h5/tiles.c daemon/h5/tiles.h \
	daemon/h5/type_build.c \
	daemon/h5/type_describe.c \
	daemon/h5/type_measure.c \
	daemon/h5/types.h \
	daemon/h5/value_read.c \
	daemon/h5/value_write.c \
	daemon/h5/values.h \
	daemon/h5/virtual.c daemon/h5/virtual.h \
	daemon/h5/walk.c daemon/h5/walk.h
libh5_la_LIBADD = $(HDF5_LIBS) $(CODEC_LIBS)

libstore_la_SOURCES = \
	daemon/store/block_cache.c daemon/store/block_cache.h \
	daemon/store/build.c daemon/store/build.h \
	daemon/store/carried.c daemon/store/carried.h \
	daemon/store/carrier.c daemon/store/carrier.h \
	daemon/store/check.c daemon/store/check.h \
	daemon/store/commit_loop.c daemon/store/commit_loop.h \
	daemon/store/committer.c daemon/store/committer.h \
	daemon/store/create.c daemon/store/create.h \
	daemon/store/diagnose.c daemon/store/diagnose.h \
	daemon/store/failure.c daemon/store/failure.h \
	daemon/store/files.c daemon/store/files.h \
	daemon/store/foreign.c daemon/store/foreign.h \
	daemon/store/gaps.c daemon/store/gaps.h \
	daemon/store/history.c daemon/store/history.h \
	daemon/store/length.c daemon/store/length.h \
	daemon/store/line.h \
	daemon/store/losses.c daemon/store/losses.h \
	daemon/store/manifest.c daemon/store/manifest.h \
	daemon/store/older.c daemon/store/older.h \
	daemon/store/once.c daemon/store/once.h \
	daemon/store/options.h \
	daemon/store/part.c daemon/store/part.h \
	daemon/store/pool.c daemon/store/pool.h \
	daemon/store/publisher.c daemon/store/publisher.h \
	daemon/store/put.c daemon/store/put.h \
	daemon/store/readers.c daemon/store/readers.h \
	daemon/store/reads.c daemon/store/reads.h \
	daemon/store/rewind.c daemon/store/rewind.h \
	daemon/store/room.c daemon/store/room.h \
	daemon/store/scan.c daemon/store/scan.h \
	daemon/store/shared_tiles.c daemon/store/shared_tiles.h \
	daemon/store/space.c daemon/store/space.h \
	daemon/store/start.c daemon/store/start.h \
	daemon/store/store.c daemon/store/store.h \
	daemon/store/tidy.c daemon/store/tidy.h \
	daemon/store/trim.c daemon/store/trim.h \
	daemon/store/upload.c daemon/store/upload.h \
	daemon/store/waiters.c daemon/store/waiters.h \
	daemon/store/waker.c daemon/store/waker.h

libapi_la_SOURCES = \
	daemon/api/advice.c daemon/api/advice.h \
	daemon/api/api.c daemon/api/api.h \
	daemon/api/arguments.c daemon/api/arguments.h \
	daemon/api/arrays.c \
	daemon/api/chunk_lists.c \
	daemon/api/datasets.c \
	daemon/api/dispatch.c daemon/api/dispatch.h \
	daemon/api/file_session.c daemon/api/file_session.h \
	daemon/api/handlers.h \
	daemon/api/names.c daemon/api/names.h \
	daemon/api/notes.c daemon/api/notes.h \
	daemon/api/objects.c \
	daemon/api/fingerprint.c daemon/api/fingerprint.h \
	daemon/api/opening.c \
	daemon/api/resizing.c \
	daemon/api/reading.c \
	daemon/api/reductions.c daemon/api/reductions.h \
	daemon/api/status.c \
	daemon/api/taking_back.c \
	daemon/api/trials.c daemon/api/trials.h

libadopt_la_SOURCES = \
	daemon/adopt/adopt.c daemon/adopt/adopt.h \
	daemon/adopt/adoption.c daemon/adopt/adoption.h \
	daemon/adopt/child.c daemon/adopt/child.h \
	daemon/adopt/chunks.c daemon/adopt/chunks.h \
	daemon/adopt/identify.c \
	daemon/adopt/input.h \
	daemon/adopt/layout.c daemon/adopt/layout.h \
	daemon/adopt/member.c daemon/adopt/member.h \
	daemon/adopt/options.h \
	daemon/adopt/placeholders.c daemon/adopt/placeholders.h \
	daemon/adopt/remnants.c daemon/adopt/remnants.h \
	daemon/adopt/report.c daemon/adopt/report.h \
	daemon/adopt/to_catalog.c daemon/adopt/to_catalog.h \
	daemon/adopt/undo.c daemon/adopt/undo.h

libjournal_la_SOURCES = \
	daemon/journal/codec.c daemon/journal/codec.h \
	daemon/journal/committed.c daemon/journal/committed.h \
	daemon/journal/journal.c daemon/journal/journal.h \
	daemon/journal/mark.c daemon/journal/mark.h \
	daemon/journal/options.h \
	daemon/journal/pages.c daemon/journal/pages.h \
	daemon/journal/recovery.c daemon/journal/recovery.h \
	daemon/journal/sidecar.c daemon/journal/sidecar.h \
	daemon/journal/target.c daemon/journal/target.h \
	daemon/journal/transaction.c daemon/journal/transaction.h

librescue_la_SOURCES = \
	rescue/blanks.c rescue/blanks.h \
	rescue/contents.c rescue/contents.h \
	rescue/doubts.c rescue/doubts.h \
	rescue/guess.c rescue/guess.h \
	rescue/guess_filtered.c \
	rescue/guess_plain.c \
	rescue/guess_search.h \
	rescue/inspection.c rescue/inspection.h \
	rescue/journals.c rescue/journals.h \
	rescue/like.c rescue/like.h \
	rescue/plan.c rescue/plan.h \
	rescue/relink.c rescue/relink.h \
	rescue/report.c rescue/report.h \
	rescue/rescue.c rescue/rescue.h \
	rescue/row_marks.c rescue/row_marks.h \
	rescue/scan.c rescue/scan.h \
	rescue/stitch.c rescue/stitch.h \
	rescue/stitch_plan.c rescue/stitch_plan.h \
	rescue/store_rows.c rescue/store_rows.h \
	rescue/stores.c rescue/stores.h \
	rescue/streams.c rescue/streams.h \
	rescue/survey.c rescue/survey.h \
	rescue/survey_guesses.c rescue/survey_guesses.h \
	rescue/survey_objects.c rescue/survey_objects.h \
	rescue/survey_rows.c rescue/survey_rows.h \
	rescue/survey_space.c rescue/survey_space.h \
	rescue/survey_superblock.c rescue/survey_superblock.h \
	rescue/tree.c rescue/tree.h \
	rescue/undo.c rescue/undo.h \
	rescue/writers.c rescue/writers.h

libclient_la_SOURCES = \
	client/c/channel.c client/c/channel.h \
	client/c/chunks.c client/c/chunks.h \
	client/c/client.c client/c/client.h \
	client/c/cutter.c client/c/cutter.h \
	client/c/dataset.c client/c/dataset.h \
	client/c/define.c client/c/define.h \
	client/c/dial.c client/c/dial.h \
	client/c/launch.c client/c/launch.h \
	client/c/peer.c client/c/peer.h \
	client/c/place.c client/c/place.h \
	client/c/put.c client/c/put.h \
	client/c/read.c \
	client/c/result.c client/c/result.h \
	client/c/store.c \
	client/c/stream.c client/c/stream.h

libnpy_la_SOURCES = \
	client/ctl/literal.c client/ctl/literal.h \
	client/ctl/npy.c client/ctl/npy.h \
	client/ctl/source.c client/ctl/source.h

## Programs

bin_PROGRAMS = h5writerd h5writerctl

h5writerd_SOURCES = \
	daemon/logs.c daemon/logs.h \
	daemon/main.c \
	daemon/options.c daemon/options.h \
	daemon/server/admission.c daemon/server/admission.h \
	daemon/server/budget.c daemon/server/budget.h \
	daemon/server/census.c daemon/server/census.h \
	daemon/server/claims.c daemon/server/claims.h \
	daemon/server/client.c daemon/server/client.h \
	daemon/server/commons.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/custody.c daemon/server/custody.h \
	daemon/server/errands.c daemon/server/errands.h \
	daemon/server/file_client.c daemon/server/file_client.h \
	daemon/server/folder.c daemon/server/folder.h \
	daemon/server/greeting.c daemon/server/greeting.h \
	daemon/server/intake.c daemon/server/intake.h \
	daemon/server/listeners.c daemon/server/listeners.h \
	daemon/server/loop.c daemon/server/loop.h \
	daemon/server/metrics.c daemon/server/metrics.h \
	daemon/server/payloads.c daemon/server/payloads.h \
	daemon/server/producers.c daemon/server/producers.h \
	daemon/server/quota.c daemon/server/quota.h \
	daemon/server/recipient.h \
	daemon/server/scrape.c daemon/server/scrape.h \
	daemon/server/served.c daemon/server/served.h \
	daemon/server/server.c daemon/server/server.h \
	daemon/server/service.c daemon/server/service.h \
	daemon/server/settings.h \
	daemon/server/supervision.c daemon/server/supervision.h \
	daemon/server/tls.c daemon/server/tls.h \
	daemon/server/transport.c daemon/server/transport.h \
	daemon/server/uploads.c daemon/server/uploads.h \
	daemon/server/visit.h
h5writerd_LDADD = libadopt.la $(STORE_LIBS) $(UV_LIBS) $(SYSTEMD_LIBS)

h5writerctl_SOURCES = \
	client/ctl/adopt.c \
	client/ctl/arguments.c client/ctl/arguments.h \
	client/ctl/command.h \
	client/ctl/completion.h \
	client/ctl/completion_daemon.c \
	client/ctl/completion_files.c \
	client/ctl/dataset_progress.c client/ctl/dataset_progress.h \
	client/ctl/doctor.c \
	client/ctl/findings.c client/ctl/findings.h \
	client/ctl/help.c \
	client/ctl/import.c \
	client/ctl/invocation.c client/ctl/invocation.h \
	client/ctl/journaled.c client/ctl/journaled.h \
	client/ctl/list.c \
	client/ctl/listing.c client/ctl/listing.h \
	client/ctl/longdouble.c client/ctl/longdouble.h \
	client/ctl/main.c \
	client/ctl/open_files.c client/ctl/open_files.h \
	client/ctl/outcome.c client/ctl/outcome.h \
	client/ctl/output.c client/ctl/output.h \
	client/ctl/progress.c client/ctl/progress.h \
	client/ctl/repair.c \
	client/ctl/reply.c client/ctl/reply.h \
	client/ctl/resize.c \
	client/ctl/resume.c \
	client/ctl/session.c client/ctl/session.h \
	client/ctl/stats.c \
	client/ctl/status.c \
	client/ctl/stitch.c \
	client/ctl/stop.c \
	client/ctl/summary.c client/ctl/summary.h \
	client/ctl/trim.c \
	client/ctl/undo.c \
	client/ctl/verify.c \
	client/ctl/wait.c \
	client/ctl/watch.c
h5writerctl_LDADD = libclient.la libnpy.la librescue.la libadopt.la $(STORE_LIBS)

## The C client. h5writerctl links its code directly; the shared library exports only h5writer.h.

lib_LTLIBRARIES = libh5writer.la
libh5writer_la_SOURCES =
libh5writer_la_LIBADD = libclient.la $(PROTO_LIBS)
libh5writer_la_LDFLAGS = -version-info 1:0:1 -no-undefined -export-symbols-regex '^h5writer_'
include_HEADERS = client/c/h5writer.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = h5writer.pc
h5writer.pc: client/c/h5writer.pc.in Makefile
	$(AM_V_GEN)sed -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' \
		-e 's|@version[@]|$(VERSION)|' $(srcdir)/client/c/h5writer.pc.in >$@

# These two use the shared library and its header, as a user's program does.
noinst_PROGRAMS = examples/simulate tests/client/c/c_client
examples_simulate_LDADD = libh5writer.la
examples_simulate_LDFLAGS = -no-install
tests_client_c_c_client_LDADD = libh5writer.la $(BASE_LIBS)
tests_client_c_c_client_LDFLAGS = -no-install

## Units, man pages and completion

unitdir = $(prefix)/lib/systemd/system
unit_DATA = h5writerd@.service h5writerd-root@.service
dist_unit_DATA = systemd/h5writerd@.socket systemd/h5writerd-root@.socket
sysusersdir = $(prefix)/lib/sysusers.d
dist_sysusers_DATA = systemd/h5writerd.conf
h5writerd@.service: systemd/h5writerd@.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' $(srcdir)/systemd/h5writerd@.service.in >$@
h5writerd-root@.service: systemd/h5writerd-root@.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' $(srcdir)/systemd/h5writerd-root@.service.in >$@

# The man pages and the completion are made from --help.
nodist_man1_MANS = h5writerctl.1 h5writerd.1
h5writerctl.1: h5writerctl$(EXEEXT) scripts/help-to-man
	$(AM_V_GEN)$(SHELL) $(srcdir)/scripts/help-to-man ./h5writerctl \
		'look at, resume, check and mend the files that h5writerd writes' h5writerd >$@.new
	@mv $@.new $@
h5writerd.1: h5writerd$(EXEEXT) scripts/help-to-man
	$(AM_V_GEN)$(SHELL) $(srcdir)/scripts/help-to-man ./h5writerd \
		'write HDF5 files so that a crash cannot damage them' h5writerctl >$@.new
	@mv $@.new $@

completiondir = $(datadir)/bash-completion/completions
nodist_completion_DATA = completion/h5writerctl completion/h5writerd
$(nodist_completion_DATA): client/ctl/h5writerctl.bash
	$(AM_V_GEN)$(MKDIR_P) completion && cat $(srcdir)/client/ctl/h5writerctl.bash >$@

MOSTLYCLEANFILES = h5writer.pc $(unit_DATA) $(nodist_man1_MANS) $(nodist_completion_DATA)

## Tests

TESTS = \
	tests/base/os/test_os \
	tests/base/test_io_system \
	tests/client/c/test_dial \
	tests/daemon/adopt/test_child \
	tests/daemon/catalog/test_catalog \
	tests/daemon/catalog/test_record \
	tests/daemon/h5/test_header \
	tests/daemon/journal/test_crash \
	tests/daemon/journal/test_journal \
	tests/daemon/store/test_carrier \
	tests/daemon/store/test_crash \
	tests/daemon/store/test_manifest_damage \
	tests/daemon/store/test_publisher \
	tests/daemon/store/test_sharing \
	tests/daemon/store/test_upload \
	tests/daemon/store/test_space \
	tests/proto/test_address \
	tests/proto/test_proto \
	tests/proto/test_token
check_PROGRAMS = $(TESTS) $(BENCH_HELPERS)

check_LTLIBRARIES = libsim.la
libsim_la_SOURCES = \
	tests/sim/calls.c \
	tests/sim/content.c tests/sim/content.h \
	tests/sim/dice.h \
	tests/sim/disk.c tests/sim/disk.h \
	tests/sim/driver.c tests/sim/driver.h \
	tests/sim/examiner.c tests/sim/examiner.h \
	tests/sim/hard_starts.c tests/sim/hard_starts.h \
	tests/sim/history.c tests/sim/history.h \
	tests/sim/judge.c tests/sim/judge.h \
	tests/sim/model.c tests/sim/model.h \
	tests/sim/plan.c tests/sim/plan.h \
	tests/sim/producer.c tests/sim/producer.h \
	tests/sim/session.c tests/sim/session.h \
	tests/sim/subject.h \
	tests/sim/tally.c tests/sim/tally.h \
	tests/sim/trouble.c tests/sim/trouble.h \
	tests/sim/workload.c tests/sim/workload.h
SIM_TRACE = tests/sim/trace.c tests/sim/trace.h

tests_proto_test_address_LDADD = $(PROTO_LIBS) $(CMOCKA_LIBS)
tests_daemon_catalog_test_catalog_LDADD = libcatalog.la $(PROTO_LIBS) $(CMOCKA_LIBS)
tests_daemon_adopt_test_child_LDADD = libadopt.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_crash_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_crash_SOURCES = tests/daemon/store/test_crash.c \
	$(SIM_TRACE)
tests_daemon_journal_test_crash_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_journal_test_crash_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=codec_encode_entry
tests_daemon_journal_test_crash_SOURCES = tests/daemon/journal/test_crash.c \
	tests/daemon/journal/census.c tests/daemon/journal/census.h \
	tests/daemon/journal/crashes.c tests/daemon/journal/crashes.h \
	tests/daemon/journal/edits.c tests/daemon/journal/edits.h \
	tests/daemon/journal/image.c tests/daemon/journal/image.h \
	tests/daemon/journal/promise.c tests/daemon/journal/promise.h \
	tests/daemon/journal/scenes.c tests/daemon/journal/scenes.h \
	tests/daemon/journal/tamper.c tests/daemon/journal/tamper.h \
	tests/daemon/journal/writer.c tests/daemon/journal/writer.h $(SIM_TRACE)
tests_daemon_journal_test_journal_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_journal_test_journal_SOURCES = tests/daemon/journal/test_journal.c \
	tests/daemon/journal/image.c tests/daemon/journal/image.h
tests_client_c_test_dial_LDADD = libclient.la $(PROTO_LIBS) $(CMOCKA_LIBS)
tests_daemon_h5_test_header_LDADD = libh5.la libformat.la libcatalog.la libworkers.la \
	$(PROTO_LIBS) $(CMOCKA_LIBS)
tests_base_os_test_os_LDADD = libbase.la $(CMOCKA_LIBS)
tests_base_os_test_os_LDFLAGS = -Wl,--wrap=syscall
tests_base_test_io_system_LDADD = $(STORE_LIBS) $(CMOCKA_LIBS)
tests_base_test_io_system_LDFLAGS = -Wl,--wrap=fcntl,--wrap=pwrite,--wrap=pread,--wrap=sync_file_range
tests_daemon_store_test_manifest_damage_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_manifest_damage_SOURCES = \
	tests/daemon/store/test_manifest_damage.c $(SIM_TRACE)
tests_daemon_catalog_test_record_LDADD = libcatalog.la $(PROTO_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_carrier_LDADD = $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_publisher_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_publisher_SOURCES = tests/daemon/store/test_publisher.c $(SIM_TRACE)
tests_daemon_store_test_upload_LDADD = libsim.la $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_upload_SOURCES = tests/daemon/store/test_upload.c $(SIM_TRACE)
tests_daemon_store_test_sharing_LDADD = $(STORE_LIBS) $(CMOCKA_LIBS)
tests_daemon_store_test_space_LDADD = $(STORE_LIBS) $(CMOCKA_LIBS)
tests_proto_test_proto_LDADD = $(PROTO_LIBS) $(CMOCKA_LIBS)
tests_proto_test_token_LDADD = $(PROTO_LIBS) $(CMOCKA_LIBS)

# scripts/fuzz makes these with clang. Each may use any of the libraries.
FUZZ_LIBS = $(noinst_LTLIBRARIES) libsim.la
fuzzers: $(FUZZ_LIBS)
	$(AM_V_CCLD)for name in $(FUZZERS); do \
	    $(COMPILE) -fsanitize=fuzzer -o fuzz_$$name $(srcdir)/tests/fuzz/fuzz_$$name.c \
	        -Wl,--start-group $$(printf ".libs/%s " $(FUZZ_LIBS:.la=.a)) -Wl,--end-group \
	        $(BASE_LIBS) $(HDF5_LIBS) $(CODEC_LIBS) $(UV_LIBS) $(SYSTEMD_LIBS) -lm || exit; \
	done

# Built by scripts/bench, and by `make check` so that they cannot rot.
BENCH_HELPERS = bench/listed bench/pipelined bench/sparse_store
bench_listed_SOURCES = bench/listed.c
bench_listed_LDADD = libclient.la $(PROTO_LIBS)
bench_pipelined_SOURCES = bench/pipelined.c
bench_pipelined_LDADD = libclient.la $(PROTO_LIBS)
bench_sparse_store_SOURCES = bench/sparse_store.c
bench_sparse_store_LDADD = $(STORE_LIBS)

bench-programs: $(BENCH_HELPERS)

# scripts/lint hands these to clang-tidy.
print-cppflags:
	@echo -DHAVE_CONFIG_H $(AM_CPPFLAGS)

.PHONY: bench-programs fuzzers print-cppflags

## Distribution

EXTRA_DIST = CONTRIBUTING.md LICENSE MANIFEST.in pyproject.toml setup.py \
	client/c/h5writer.pc.in client/ctl/h5writerctl.bash client/python docs scripts \
	systemd/h5writerd@.service.in systemd/h5writerd-root@.service.in tests/fuzz \
	tests/base/os/one_kind_of_lock.c tests/rescue/bad_sector.c tests/rescue/kill_before_write.c

# Not in EXTRA_DIST, which would also take the build's own folders of these names.
dist-hook:
	(cd $(srcdir) && find bench examples tests -name '*.py' -o -name '*.txt' -o -name '*.sbatch' \
		-o -path 'tests/fixtures/*' -type f | tar -c -T -) | tar -x -C $(distdir)
	chmod -R u+w $(distdir)
	find $(distdir) -depth \( -name __pycache__ -o -name '*.egg-info' \) -exec rm -r {} +
