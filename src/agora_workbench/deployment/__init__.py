"""Files that take a server to containers, Kubernetes and Azure, and our agent skill."""
