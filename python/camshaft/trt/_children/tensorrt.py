"""`python -m camshaft.trt` puts this folder on the path of the processes that a program starts."""

import sys

from camshaft import trt

del sys.modules[__name__]
trt.install()
