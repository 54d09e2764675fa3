"""A trained policy: loading, acting, scoring, video and export."""
