"""The networks. Recurrent state goes in and out, and never lives in a module."""
