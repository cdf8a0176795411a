"""What runs inside the kernel environment: the template, and the kernels forked from it.

It needs only the standard library, IPython and cloudpickle, runs on Python 3.9, and uses relative imports.
"""
