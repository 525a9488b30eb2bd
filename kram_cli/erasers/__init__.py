"""Methods that learn an eraser from arrays, and the frozen eraser they all produce."""
