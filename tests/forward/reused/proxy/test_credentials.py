from tests.engine.test_credentials import *
