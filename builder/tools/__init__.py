"""Commands on users' files and generators, outside a build."""
