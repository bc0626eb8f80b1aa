"""What happens to text before and after the model, on every route. Start reading at `stages`."""
