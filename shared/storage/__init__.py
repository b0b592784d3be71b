"""Files that are whole or absent: publishing, arrays, logs and locks."""
