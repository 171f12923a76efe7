"""Unicode data, obtained by probing the reference.

Its components follow different versions of Unicode, none of which need be that of the Python that runs the compiler.
"""
