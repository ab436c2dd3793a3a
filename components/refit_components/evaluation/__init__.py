"""Judges an exported model beside the champion, and gives the verdict."""
