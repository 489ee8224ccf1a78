"""Turns recursion into a loop over a stack of frames, so that no later pass, and no machine stack, sees a call."""
