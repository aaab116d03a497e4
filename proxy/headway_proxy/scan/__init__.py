"""Judge the session logs that agents have already written.

`files` finds and opens them, `formats` reads each as messages, `judging` judges those turn by turn as the
proxy would, and `report` sums up.
"""
