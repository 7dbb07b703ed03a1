"""What Tahr must know of Keras 2 and Keras 3: their models, methods and callbacks."""
