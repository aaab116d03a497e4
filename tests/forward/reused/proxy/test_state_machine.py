from tests.engine.test_state_machine import *
