sandboxes:
  default:
    profile: machine
    image: sandq-example/median:local
    allowed_images: ["sandq-example/*:local"]
    spares: 0
    timeout_seconds: 900
    budget: {memory_bytes: 1GiB}
