"""What every backend must do alike."""
