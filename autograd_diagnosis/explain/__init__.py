"""What several checks share in order to word a finding."""
