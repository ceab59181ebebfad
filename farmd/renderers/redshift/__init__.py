"""What Redshift needs beyond its profile, in whichever program it runs."""
