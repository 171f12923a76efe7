/* Replaces pyconfig.h when the target is Windows, or when the Python headers come from another operating system than
 * the target's. The other headers are platform-independent, and need only these definitions for a 64-bit target. */
#ifndef Py_CONFIG_H
#define Py_CONFIG_H

#define SIZEOF_INT __SIZEOF_INT__
#define SIZEOF_LONG __SIZEOF_LONG__
#define ALIGNOF_LONG __SIZEOF_LONG__
#define SIZEOF_LONG_LONG 8
#define SIZEOF_SIZE_T 8
#define SIZEOF_VOID_P 8
#define SIZEOF_WCHAR_T __SIZEOF_WCHAR_T__
#define HAVE_SSIZE_T 1
#define HAVE_SYS_TYPES_H 1
#define HAVE_WCHAR_H 1
#define WITH_DOC_STRINGS 1

#ifdef _WIN32
#define MS_WINDOWS
#define MS_WIN32
#define MS_WIN64
#define NT_THREADS
#define HAVE_DECLSPEC_DLL
#define Py_ENABLE_SHARED 1
#else
#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif
#define HAVE_PTHREAD_H 1
#endif

#endif
