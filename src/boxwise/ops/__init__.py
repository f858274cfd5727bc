"""Operations on plain boxes: geometry, the spatial index and suppression."""
