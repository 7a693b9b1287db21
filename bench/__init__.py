"""Every speed and memory target, measured. See docs/performance.md."""
