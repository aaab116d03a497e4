from tests.engine.test_detectors import *
