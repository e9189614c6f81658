# The sandboxes of docker-compose.yml's workers; docs/configuration.md has every key.
# To keep your own elsewhere, set SANDQ_CONFIG_DIR to a folder with a sandq.yaml.
sandboxes:
  default:
    image: python:3.13-slim
