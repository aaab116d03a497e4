from tests.proxy.test_detectors import *
