"""Locks, threads, futures and waits that an interrupt cannot leave stuck.

An interrupt is an exception that may arise between any two bytecodes of a caller's thread, such as
KeyboardInterrupt. The standard library's Condition, Event, Thread.start, Future and thread pool
take their locks in Python code, so an interrupt can leave one held for good. Code that runs in a
caller's thread therefore uses only this subpackage, and SimpleQueue, which is written in C.

Each tool here is safe in one of three ways. It has no lock, and each of its steps is one operation
on a built-in container (`waiters`, `pool`). Or its lock knows its owner, and is released on the
way out of any exception (`threads.Mutex`, `futures`). Or it does the unsafe step in a new thread,
where Python runs no signal handler (`threads.start`).

    threads   a mutex, and starting a thread
    futures   the future of a submitted chunk
    pool      a map over all cores
    waiters   sleeping until another thread has done something
    polling   waiting for a socket
    signals   telling an interrupt from the error of a system call
"""
