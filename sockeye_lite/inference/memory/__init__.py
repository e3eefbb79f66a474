"""The translation memory: approved pairs that come back as they are, or guide the search where they are near."""
