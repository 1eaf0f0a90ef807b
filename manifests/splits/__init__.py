"""Dividing videos into train, val and test, so that nobody is in two of them.

A strict split divides people, not videos:

1. Each video is tied to everyone in it, on screen or lending a face or voice. An original, its fakes and their
   identical copies are also tied to one common person, so that they stay together (`ties.py`).
2. Each person gets one split (`place_people.py`). People who share videos form a group, and groups go to a split whole
   (`place_groups.py`). A group that is too large for the shares is divided where the fewest videos are lost
   (`partition_group.py`, `swap_search.py`).
3. A video takes the split that all its people have. If they differ, or its donor is not named, it is unused
   (`assign_videos.py`).

The guarantee rests on steps 1 and 3 alone. Step 2 decides only how well the splits are balanced, and how many videos
are kept. `leaks.py` checks any split, without regard to how it was made.

Start reading at `assign.py`. The arrays that all modules pass around are explained in `people_matrix.py`.
"""
