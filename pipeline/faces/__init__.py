"""Finding, following and cropping faces.

Running a face detector on every frame costs many times as much as decoding the video, so faces are found rarely and
followed cheaply in between. `linking.find_tracks` is the way in, and these are its steps:

1. Find. `search_schedule` decides when and where to search, and `detector` runs MTCNN there.
2. Follow. Each face that is found gets a `follower`, which carries its box from frame to frame and gives up as soon as
   it is unsure. The frames that one follower covered are a `tracklet`. `tracker` drives these two steps in one pass
   over the video, and crops each frame where `framing` says.
3. Link. `linking` joins the tracklets that show one `person`, by comparing their `appearance`.
4. Rank. `ranking` drops brief and doubtful faces, and those that `liveliness` takes for pictures, and puts the main
   face first. Each person who remains is stored as a track, which has an entry for every frame of the video.

`subjects` then tells, from the stored boxes alone, which tracks the video is about and which are bystanders.

A video that is a face crop already skips all this: see `whole_frames`.

Throughout, a `picture` is a decoded frame and a `frame` is its number. A box is x0 y0 x1 y1, in pixels of the picture
as displayed, and its side is its longer one. A score is a network's probability that a box holds a face.
"""
