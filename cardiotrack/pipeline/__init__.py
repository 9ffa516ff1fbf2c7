"""The one path from input to result that every interface calls."""
