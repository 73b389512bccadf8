int triple(int n);
