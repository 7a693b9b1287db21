AC_INIT([h5writerd], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC

AC_MSG_CHECKING([that glibc, if it is the C library, is 2.34 or later])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[
#include <limits.h>
#if defined __GLIBC__ && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#error too old
#endif
]])], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])
AC_MSG_ERROR([glibc must be 2.34 or later, as in Debian 12, Ubuntu 22.04 and RHEL 9.])])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: apt-get install pkg-config])])

dnl NEED(VARIABLE, MODULES, DEBIAN-PACKAGES, FEDORA-PACKAGES): notes what is missing, so that one
dnl message can name it all.
AC_DEFUN([NEED], [PKG_CHECK_MODULES([$1], [$2], [],
    [missing="$missing${missing:+, }$2"; debian="$debian $3"; fedora="$fedora $4"])])

missing= debian= fedora=
NEED([BASE], [jansson >= 2.14 libxxhash openssl >= 3], [libjansson-dev libxxhash-dev libssl-dev],
     [jansson-devel xxhash-devel openssl-devel])
NEED([HDF5], [hdf5 >= 1.10], [libhdf5-dev], [hdf5-devel])
NEED([CODEC], [libdeflate libzstd liblzf], [libdeflate-dev libzstd-dev liblzf-dev],
     [libdeflate-devel libzstd-devel liblzf-devel])
NEED([UV], [libuv], [libuv1-dev], [libuv-devel])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([pkg-config does not find all of: $missing.
On Debian or Ubuntu:  sudo apt-get install$debian
On Fedora:            sudo dnf install$fedora])])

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
