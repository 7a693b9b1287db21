AC_INIT([h5writerd], [0.2.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC
AC_CANONICAL_HOST

AC_ARG_WITH([os], [AS_HELP_STRING([--with-os=posix],
    [on Linux, do without most of its own calls, to test what macOS falls back on])],
    [], [with_os=native])
AS_CASE([$with_os,$host_os],
    [native,linux*], [os_layer=linux],
    [native,darwin*], [os_layer=darwin],
    [posix,linux*], [os_layer=posix],
    [AC_MSG_ERROR([base/os/ has no $with_os layer for $host_os.
It has one for Linux and one for macOS, and on Linux also --with-os=posix.])])
AM_CONDITIONAL([OS_LINUX], [test $os_layer = linux])
AM_CONDITIONAL([OS_DARWIN], [test $os_layer = darwin])
AM_CONDITIONAL([OS_POSIX], [test $os_layer = posix])

AC_MSG_CHECKING([that glibc, if it is the C library, is 2.28 or later])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#include <limits.h>
#if defined __GLIBC__ && __GLIBC__ == 2 && __GLIBC_MINOR__ < 28
#error too old
#endif
]])], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])
AC_MSG_ERROR([glibc must be 2.28 or later, as in Debian 10 and RHEL 8.])])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: apt-get install pkg-config])])

dnl MISSING(MODULES, DEBIAN-PACKAGES, FEDORA-PACKAGES): notes them, so that one message names all.
AC_DEFUN([MISSING], [missing="$missing${missing:+, }$1"; debian="$debian $2"; fedora="$fedora $3"])
dnl NEED(VARIABLE, MODULES, DEBIAN-PACKAGES, FEDORA-PACKAGES)
AC_DEFUN([NEED], [PKG_CHECK_MODULES([$1], [$2], [], [MISSING([$2], [$3], [$4])])])

missing= debian= fedora=
NEED([BASE], [jansson >= 2.14 libxxhash openssl >= 3], [libjansson-dev libxxhash-dev libssl-dev],
     [jansson-devel xxhash-devel openssl-devel])
NEED([HDF5], [hdf5 >= 1.10], [libhdf5-dev], [hdf5-devel])
NEED([CODEC], [libdeflate libzstd], [libdeflate-dev libzstd-dev], [libdeflate-devel libzstd-devel])
dnl liblzf itself has no pkg-config file. Debian adds one, and Homebrew does not.
PKG_CHECK_MODULES([LZF], [liblzf], [], [AC_CHECK_LIB([lzf], [lzf_decompress], [LZF_LIBS=-llzf],
    [MISSING([liblzf], [liblzf-dev], [liblzf-devel])])])
CODEC_CFLAGS="$CODEC_CFLAGS $LZF_CFLAGS" CODEC_LIBS="$CODEC_LIBS $LZF_LIBS"
NEED([UV], [libuv], [libuv1-dev], [libuv-devel])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([pkg-config does not find all of: $missing.
On Debian or Ubuntu:  sudo apt-get install$debian
On Fedora:            sudo dnf install$fedora
On macOS:             brew install $(sed -n 's/^homebrew //p' "$srcdir/scripts/lib/packages.txt" | xargs)])])

AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [],
                  [AC_MSG_NOTICE([make check will need cmocka (libcmocka-dev)])])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd],
                  [AC_DEFINE([HAVE_SYSTEMD], [1], [Define if libsystemd is used.])],
                  [AC_MSG_NOTICE([without libsystemd (libsystemd-dev) the units will not work])])

AC_CHECK_HEADERS([xxh_x86dispatch.h])
saved_LIBS=$LIBS
LIBS="$BASE_LIBS $LIBS"
AC_CHECK_FUNCS([XXH3_64bits_dispatch])
LIBS=$saved_LIBS

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
