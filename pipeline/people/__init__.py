"""Steps that fill a manifest's columns from the media, where the metadata is silent.

Who is on screen: `grouping` fills `face_group` from face embeddings, and `splitting` stores a split that uses it.
Whose voice it is: `audio_labels` fills `audio_fake` by comparing each fake's sound with its original's.
"""
