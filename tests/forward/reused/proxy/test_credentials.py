from tests.proxy.test_credentials import *
