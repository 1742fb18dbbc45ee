"""`wrong-schedule`: the learning rate does not follow the schedule that was made for it.

A rate of 0 is left to `lost-update`.
"""
