"""Joining a Ray cluster, or starting a private one on this machine, and ending it.

`connection.ray_session` is the way in. Where no cluster is given, `embedded` starts a Ray of the size that `sizing`
gives, under the guards in `privacy`, and `processes` sees to it that nothing outlives the job. `endings` deals with
signals, and with a Ray that ends the job without a word. No module here imports Ray until it is needed.
"""
