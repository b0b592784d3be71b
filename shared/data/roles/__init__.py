"""What each column means. `decide.py` alone works that out; `follow.py` does as it says."""
