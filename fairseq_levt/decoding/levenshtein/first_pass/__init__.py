"""A CTC pass that writes the initial sentence (Libovický and Helcl, 2018; Gu and Kong, 2021)."""
