"""What makes a suite: importing documents, and drafting questions."""
