from tests.proxy.test_state_machine import *
