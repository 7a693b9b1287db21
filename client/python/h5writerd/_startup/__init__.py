"""How `python -m h5writerd` starts a program. It puts this folder on PYTHONPATH.

sitecustomize   protects h5py in each Python process
windows         stands in for os.execve
"""
