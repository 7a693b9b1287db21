ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(BASE_CFLAGS) $(HDF5_CFLAGS) $(CODEC_CFLAGS) \
	$(UV_CFLAGS) $(SYSTEMD_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wconversion -Wshadow

bin_PROGRAMS =
check_PROGRAMS =
noinst_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
TESTS =
EXTRA_DIST = CONTRIBUTING.md LICENSE MANIFEST.in pyproject.toml setup.py client/python docs scripts

# Each library names only what it adds. A program lists them in the order of its dependencies.
STORE_LIBS = libstore.la libh5.la libcatalog.la libproto.la

include mk/core.am
include mk/h5.am
include mk/rescue.am
include mk/server.am
include mk/client.am
include mk/faults.am
include mk/bench.am

# scripts/lint hands these to clang-tidy.
print-cppflags:
	@echo -DHAVE_CONFIG_H $(AM_CPPFLAGS)
.PHONY: print-cppflags

# Not in EXTRA_DIST, which would also take the build's own folders of these names.
dist-hook:
	(cd $(srcdir) && find bench examples tests -name '*.py' -o -name '*.txt' -o -name c_client.c \
		-o -path 'tests/fixtures/*' -type f | tar -c -T -) | tar -x -C $(distdir)
	chmod -R u+w $(distdir)
	find $(distdir) -depth \( -name __pycache__ -o -name '*.egg-info' \) -exec rm -r {} +
