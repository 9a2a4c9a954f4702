"""Running a real target's ops again on the emulator, to tell a device's fault from a port's."""
