# Builds the programs of an earlier release, from the top of its tree. Autotools and optimising
# would take several times as long.
PACKAGES = jansson libxxhash openssl hdf5 libdeflate libzstd liblzf libuv
CFLAGS := -O0 -w -pipe -std=c11 -pthread -D_GNU_SOURCE -DBINDIR='"/nonexistent"' -I. -Iclient/c \
	$(shell pkg-config --cflags $(PACKAGES))
LDLIBS := $(shell pkg-config --libs $(PACKAGES)) -lm

objects = $(patsubst %.c,%.o,$(wildcard $(addsuffix /*.c,$(1))))
STORE = $(call objects,proto daemon/catalog daemon/h5 daemon/store daemon/rescue)

all: h5writerd h5writerctl simulate

h5writerd: $(call objects,daemon daemon/server) $(STORE)
h5writerctl: $(call objects,client/ctl client/c) $(STORE)
simulate: examples/simulate.o $(call objects,client/c proto)

h5writerd h5writerctl simulate:
	$(CC) -pthread -o $@ $^ $(LDLIBS)

%.o: %.c config.h
	$(CC) $(CFLAGS) -c -o $@ $<

config.h:
	echo '#define PACKAGE_VERSION "earlier"' >$@
