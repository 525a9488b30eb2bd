"""HDF5, with the files of AnnData, pandas and MATLAB."""
