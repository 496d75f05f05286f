// The whole of the library where there is no hook: programs load it, and FUSE serves them.
