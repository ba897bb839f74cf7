"""The code that `convert` copies beside a model's weights. fpdiag uses it too, for the unconverted model.

These files run without fpdiag, so they keep Python 3.10 syntax, and import each other only relatively.
"""
