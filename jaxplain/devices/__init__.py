"""Running a function of one row over many texts, within the devices' memory."""
