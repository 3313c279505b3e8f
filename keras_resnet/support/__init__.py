"""What any part needs: errors, files, the console, parallel work and the hardware."""
