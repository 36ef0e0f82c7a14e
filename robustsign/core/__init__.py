"""What every layer needs: errors, text files, storage, progress and devices."""
