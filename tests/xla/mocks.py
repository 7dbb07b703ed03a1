"""Packages that stand in for a GPU's."""


def install(packages, name, file):
    (packages / name).parent.mkdir(parents=True)
    (packages / name).symlink_to(file)
