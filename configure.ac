AC_INIT([h5writerd], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([BASE], [jansson libxxhash openssl >= 3])
PKG_CHECK_MODULES([HDF5], [hdf5])
PKG_CHECK_MODULES([CODEC], [libdeflate libzstd])
PKG_CHECK_MODULES([UV], [libuv])
PKG_CHECK_MODULES([CMOCKA], [cmocka])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd],
                  [AC_DEFINE([HAVE_SYSTEMD], [1], [Define if libsystemd is used.])], [:])

AC_CHECK_HEADERS([xxh_x86dispatch.h])
saved_LIBS=$LIBS
LIBS="$BASE_LIBS $LIBS"
AC_CHECK_FUNCS([XXH3_64bits_dispatch])
LIBS=$saved_LIBS

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
