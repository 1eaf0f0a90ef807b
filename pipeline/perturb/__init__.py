"""DFDC's perturbations, applied to whole frames before faces are detected.

An augmenter changes the whole video, as blur does. A distractor is drawn over it, as text is. `plan` decides what a
video gets, `perturbation` carries that out, and `columns` records it in the manifest.
"""
