"""The folder that `python -m h5writerd` puts on PYTHONPATH, for the sitecustomize.py in it."""
